vars: {precision: fp32}
pipeline:
  - resize: {size: 32x32, method: area}
  - to_tensor: {scale: 1/255, bias: -0.5}
  - network: {model: ../data/shapes-net, precision: $precision}
  - top_k: {k: 1, softmax: true, labels: ../data/shapes-net/labels.txt}
