# From a sensor's RAW10 dump to video. The noise is filtered over time on the mosaic, before the gains amplify it.
executors:
  - name: camera
    input: {path: ../data/dump.raw, format: SGRBG10_CSI2P, size: 160x120, stride: 224}
    pipeline:
      - delay: {from: clean, as: last}
      - expr: {value: "where(abs(source - last) < 12, 0.75 * last + 0.25 * source, source)", as: clean}
      - demosaic: {black: 64, gains: [1.9, 1, 1.6]}
      - color_matrix: {matrix: [[1.5, -0.35, -0.15], [-0.25, 1.4, -0.15], [-0.05, -0.45, 1.5]]}
      - lut: {gamma: 2.2, dtype: uint8}
      - convolve: {kernel: [[0, -0.25, 0], [-0.25, 2, -0.25], [0, -0.25, 0]]}
      - convert: {format: nv12}
    output: ../out/camera.nv12
    golden: ../data/golden/camera.framehash
