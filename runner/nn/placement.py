"""Gives the tensors of a graph their places in device memory."""

from runner.compute.device import DeviceInfo
from runner.compute.plan import Launch
from runner.nn.functions import BYTE_TYPES
from runner.nn.graph import HALF, REAL, Graph, Shape, Tensor
from runner.nn.kernels import loops
from runner.nn.kernels.loop import Loop
from runner.nn.ops import Conv
from runner.nn.views import View, channels_last


class TensorPlacement:
    """The state of `lower` as it goes through the layers: the launches so far, and the view of each tensor."""

    def __init__(self, graph: Graph, device: DeviceInfo, is_half: bool, inputs: dict[Tensor, View]) -> None:
        self.launches: list[Launch] = []
        self.label = ""
        self.device, self.is_half, self.readers = device, is_half, graph.readers()
        self._views = inputs
        self._channels_last_copies: dict[Tensor, View] = {}

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            self._views[tensor] = View.of(tensor.array)
        return self._views[tensor]

    def add_loop(self, loop: Loop) -> None:
        self.launches.append(loop.launch(self.label, self.device))

    def allocate(self, tensor: Tensor, order: Shape | None, input_is_half: bool = False) -> View:
        """Returns a view of a new buffer for `tensor`: channels last if a convolution reads it, or else in `order`.

        In fp16, only tensors that convolutions read or write, and copies of those, are stored as float16. They are most
        of the memory traffic. Sums of squares and pixel coordinates, which float16 cannot hold, stay in float32.
        """
        readers = self.readers[tensor]
        convolutions = [each for each in readers if each and isinstance(each.op, Conv)]
        stores_half = self.is_half and None not in readers and (input_is_half or convolutions == readers)
        dtype = HALF if stores_half and tensor.dtype == REAL else tensor.dtype
        return View.new(dtype, tensor.shape, channels_last(tensor.rank) if convolutions else order)

    def dense_channels_last(self, tensor: Tensor) -> View:
        """Returns a view of floats or bytes that fills its buffer, channels last. Copies the tensor if it has to."""
        view, order = self.view(tensor), channels_last(tensor.rank)
        if view.dtype in (REAL, HALF, *BYTE_TYPES) and view.fills_its_buffer(order):
            return view
        if tensor not in self._channels_last_copies:
            dtype = tensor.dtype if tensor.dtype in BYTE_TYPES else HALF if self.is_half else REAL
            self._channels_last_copies[tensor] = View.new(dtype, tensor.shape, order)
            self.add_loop(loops.copy(view, self._channels_last_copies[tensor]))
        return self._channels_last_copies[tensor]
