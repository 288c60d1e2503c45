# Doubles the size of each photo, a tile at a time. An upscaling network would take the place of `resize`.
executors:
  - name: tiles
    input: ../data/photos
    pipeline:
      - tiles:
          size: 64x64
          overlap: 8
          pipeline:
            - resize: {size: 128x128, method: bicubic}
    output: ../out/doubled/%stem.png
    golden: ../data/golden/tiles.framehash
