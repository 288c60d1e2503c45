# Blurs all but the bright parts of each photo. The mask is made at a small, fixed size, as a network's would be.
executors:
  - name: mask
    input: ../data/photos
    pipeline:
      - convert: {format: gray}
      - resize: {size: 64x64, fit: letterbox, method: area}
      - expr: {value: "clip((x - 110) * 8, 0, 255)", as: bright}
      - recursive_gaussian: {from: source, sigma: 6, as: blurred}
      - blend: {from: source, over: blurred, where: bright}
    output: ../out/mask/%stem.png
    golden: ../data/golden/mask.framehash
