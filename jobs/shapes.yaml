# Names the shape in each picture, with a small NNEF network.
executors:
  - name: shapes
    input: {path: ../data/shapes, format: gray}
    pipeline: ../configs/shapes.yaml
    output: ../out/shapes.csv
    golden: {path: ../data/golden/shapes.jsonl, atol: 1e-4}
