# Labels a folder of photos with timm's ResNet. `python -m scripts.fetch_resnet` writes the model first.
vars:
  photos: ../../data/photos
  model: ../../models/resnet18.onnx
  precision: fp32
executors:
  - name: classify
    input: $photos
    pipeline:
      - resize: {size: 236x236, fit: cover, method: bicubic, antialias: true}
      - crop: {size: 224x224}
      - to_tensor: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
      - network: {model: $model, precision: $precision}
      - top_k: {k: 5, softmax: true, labels: ../../models/imagenet.txt}
    output: ../../out/labels.csv
