# Your own OpenCL C between built-in stages, written as a clip that players open.
executors:
  - name: posterize
    input: {path: ../data/clip.rgba, format: rgba, size: 320x180}
    pipeline:
      - recursive_gaussian: {sigma: 1}
      - kernel: {source: ../configs/posterize.cl, name: posterize, args: [4]}
      - convert: {format: yuv420p}
    output: ../out/posterize.y4m
    golden: ../data/golden/posterize.framehash
