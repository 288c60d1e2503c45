# A camera dump to a stack of tensors.
executors:
  - name: prep
    input: {path: ../data/clip.nv12, format: nv12, size: 320x180}
    pipeline: ../configs/prep.yaml
    output: ../out/prep.npy
    golden: ../data/golden/prep.framehash
