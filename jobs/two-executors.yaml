# Two processes at once. `devices` is left to `auto`, which gives each its own GPU or its own cores.
vars: {sigma: 10}
defaults:
  input: {path: ../data/clip.rgba, format: rgba, size: 320x180, loop: true, frames: 60}
executors:
  - name: blur
    pipeline: ../configs/blur.yaml
    output: ../out/blur.rgba
    golden: ../data/golden/blur.framehash
  - name: gamma
    pipeline:
      - lut: {gamma: 2.2}
      - transpose
    output: ../out/gamma.rgba
    golden: ../data/golden/gamma.framehash
