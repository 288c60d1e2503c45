# Two executors, each a process with devices of its own. Paths count from this file.
vars: {sigma: 4}  # Try --set sigma=8: blur then misses its golden, until you add --update-golden.
defaults:
  # For frames of your own: clip.y4m, photos/*.jpg, or {path: dump.raw, format: nv12, size: 1920x1080}
  input: {pattern: bars, format: rgb24, size: 320x180, frames: 24}
executors:
  - name: blur
    pipeline: ../configs/blur.yaml
    output: ../out/blur.y4m
    golden: ../golden/blur.framehash
  - name: invert
    pipeline:
      - lut: {gamma: 2.2}
      - kernel: {source: ../configs/invert.cl, name: invert, args: [255]}
    output: ../out/invert/%06d.png
    golden: ../golden/invert.framehash
