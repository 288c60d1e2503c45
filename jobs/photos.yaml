# A folder of photos of mixed sizes: a thumbnail of each, and a row of statistics for each.
defaults:
  input: ../data/photos
executors:
  - name: thumbnails
    pipeline:
      - resize: {size: 96x96, fit: letterbox, antialias: true}
    output: ../out/thumbnails/%stem.png
    golden: ../data/golden/thumbnails.framehash
  - name: exposure
    pipeline:
      - convert: {format: gray}
      - python: {file: ../configs/exposure.py, function: exposure}
    output: ../out/exposure.csv
    golden: {path: ../data/golden/exposure.jsonl, atol: 1e-9}
