# Temporal noise reduction, as a recursive filter: a sample that has hardly changed is mixed with its earlier result.
executors:
  - name: denoise
    input: {path: ../data/clip.nv12, format: nv12, size: 320x180, loop: true, frames: 12}
    pipeline:
      - delay: {from: clean, as: last}
      - expr: {value: "where(abs(source - last) < 12, 0.75 * last + 0.25 * source, source)", as: clean}
    output: ../out/denoised.nv12
    golden: ../data/golden/denoise.framehash
