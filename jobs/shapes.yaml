# Names the shape in each picture, with a small NNEF network.
executors:
  - name: shapes
    input: {path: ../data/shapes, format: gray}
    pipeline:
      - resize: {size: 32x32, method: area}
      - to_tensor: {scale: 1/255, bias: -0.5}
      - network: {model: ../data/shapes-net}
      - top_k: {k: 1, softmax: true, labels: ../data/shapes-net/labels.txt}
    output: ../out/shapes.csv
    golden: {path: ../data/golden/shapes.jsonl, atol: 1e-4}
