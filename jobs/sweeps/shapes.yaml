# What precision and batch do for a network. Each point must match the golden before it is timed.
vars: {precision: fp32, batch: 64}
executors:
  - name: shapes
    input: {path: ../../data/shapes, format: gray}
    pipeline: ../../configs/shapes.yaml
    batch: $batch
    output: ../../out/shapes.csv
    golden: {path: ../../data/golden/shapes.jsonl, atol: 1e-2, update: false}
sweep:
  matrix: {precision: [fp32, fp16], batch: [1, 8, 64]}
  min_seconds: 1
