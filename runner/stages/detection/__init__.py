"""The stages that turn a detector's tensors into boxes: `yolo_boxes` and `boxes`."""
