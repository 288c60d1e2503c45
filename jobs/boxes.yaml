# Finds objects in a small copy of a picture, names each with a network, and draws them on the picture itself.
executors:
  - name: boxes
    input: ../data/scene.png
    pipeline:
      - convert: {format: gray, as: gray}
      - resize: {long_side: 240, method: area}
      - python: {file: ../configs/boxes.py, function: bright_objects, as: objects}
      - each_box:
          from: gray
          boxes: objects
          size: 32x32
          grow: 0.5
          as: named
          pipeline:
            - to_tensor: {scale: 1/255, bias: -0.5}
            - network: {model: ../data/shapes-net}
            - top_k: {k: 1, softmax: true, labels: ../data/shapes-net/labels.txt}
            - python: {file: ../configs/boxes.py, function: best_class}
      - draw: {from: source, boxes: named}
    output:
      - ../out/boxes.png
      - {path: ../out/boxes.csv, from: named}
    golden:
      - {path: ../data/golden/boxes.png, max_mismatch: 0.01}  # A score's last digit may differ between devices.
      - {path: ../data/golden/boxes.jsonl, from: named, atol: 1e-4}
