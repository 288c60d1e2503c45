# Video to the input of an ImageNet classifier. The three stages run as one kernel.
vars: {size: 224x224}
pipeline:
  - convert: {format: rgb24}
  - resize: {size: $size}
  - to_tensor: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
