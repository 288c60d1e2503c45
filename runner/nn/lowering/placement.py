"""Gives the tensors of a graph their places in device memory."""

from runner.compute.device import DeviceInfo
from runner.compute.plan import Launch
from runner.nn.functions import BYTE_TYPES
from runner.nn.fused_ops import DotProductAttention, RowMap
from runner.nn.graph import HALF, REAL, Graph, Layer, Shape, Tensor
from runner.nn.kernels import loops
from runner.nn.kernels.loop import Loop
from runner.nn.lowering.concat_places import concat_places
from runner.nn.ops import Concat, Conv, Permute, ReduceWindow, Reshape
from runner.nn.views import View, channels_last


class TensorPlacement:
    """The state of `lower` as it goes through the layers: the launches so far, and the view of each tensor."""

    def __init__(self, graph: Graph, device: DeviceInfo, is_half: bool, inputs: dict[Tensor, View]) -> None:
        self.launches: list[Launch] = []
        self.label = ""
        self.device, self.is_half, self.readers = device, is_half, graph.readers()
        # The layers that have no launch yet, since the convolution after each may compute it as it reads.
        self.deferred: dict[Tensor, Layer] = {}
        self._views = inputs
        self._copies: set[tuple[Tensor, View]] = set()
        self._channels_last_copies: dict[Tensor, View] = {}
        # The layers that compute with each tensor, after any that only move it. None stands for an output.
        self._users: dict[Tensor, set[Layer | None]] = {}
        for layer in reversed(graph.layers):
            users = self._users[layer.output] = set()
            for reader in self.readers[layer.output]:
                users |= self._users[reader.output] if reader and _only_moves(reader) else {reader}
        self._places = concat_places(graph, lambda layer: self._stored_type(layer.output, input_is_half=True))

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            self._views[tensor] = View.of(tensor.array)
        return self._views[tensor]

    def add_loop(self, loop: Loop) -> None:
        self.launches.append(loop.launch(self.label, self.device))

    def allocate(self, tensor: Tensor, order: Shape | None, input_is_half: bool = False) -> View:
        """Returns the place for `tensor`.

        That is its part of a concatenation if it can be made there. Otherwise it is a new buffer: channels last if a
        convolution reads it, or else in `order`.
        """
        dtype = self._stored_type(tensor, input_is_half)
        if tensor in self._places and self._places[tensor].dtype == dtype:
            return self._places[tensor]
        is_convolved = any(each and isinstance(each.op, Conv) for each in self.readers[tensor])
        # Tensor cores read a padded copy of so few channels, which is made as fast from any layout.
        is_copied = is_convolved and self.device.has_ptx and tensor.dtype in BYTE_TYPES and tensor.shape[1] <= 4
        return View.new(dtype, tensor.shape, channels_last(tensor.rank) if is_convolved and not is_copied else order)

    def has_place(self, tensor: Tensor) -> bool:
        """Returns whether the tensor is a concatenation in place, or a part of one."""
        return tensor in self._places

    def put(self, tensor: Tensor, place: View) -> None:
        """Adds a launch that copies the tensor to `place`, unless it is there already."""
        if self.view(tensor) != place and (tensor, place) not in self._copies:
            self._copies.add((tensor, place))
            self.add_loop(loops.copy(self.view(tensor), place))

    def copied(self, view: View, dtype: str, order: Shape | None = None) -> View:
        """Adds a launch that copies the view to a new buffer, and returns the copy."""
        self.add_loop(loops.copy(view, copy := View.new(dtype, view.shape, order)))
        return copy

    def is_only_normalised_or_multiplied(self, tensor: Tensor) -> bool:
        """Returns whether only RowMaps and products use the tensor, as with a transformer's residual sums."""
        return all(each and isinstance(each.op, Conv | RowMap | DotProductAttention) for each in self._users[tensor])

    def _stored_type(self, tensor: Tensor, input_is_half: bool) -> str:
        """Returns the type in which the tensor is stored.

        In fp16, only tensors that products read or write, and copies of those, are float16. They are most of the memory
        traffic. Outputs stay in float32, as do sums of squares, pixel coordinates and the sums of ConvInteger, which
        float16 cannot hold.
        """
        users = self._users[tensor]
        if not self.is_half or tensor.dtype != REAL or not all(each and each.output.dtype != "int32" for each in users):
            return tensor.dtype
        is_multiplied = all(each and isinstance(each.op, Conv | DotProductAttention) for each in users)
        return HALF if input_is_half or is_multiplied else REAL

    def channels_last_view(self, tensor: Tensor) -> View:
        """Returns a view of floats or bytes that has a `pixel_stride`. Copies the tensor if it has to."""
        view, order = self.view(tensor), channels_last(tensor.rank)
        if view.dtype in (REAL, HALF, *BYTE_TYPES) and view.pixel_stride:
            return view
        if tensor not in self._channels_last_copies:
            dtype = tensor.dtype if tensor.dtype in BYTE_TYPES else HALF if self.is_half else REAL
            self._channels_last_copies[tensor] = self.copied(view, dtype, order)
        return self._channels_last_copies[tensor]


def _only_moves(layer: Layer) -> bool:
    op = layer.op
    return op.mode == "take" if isinstance(op, ReduceWindow) else isinstance(op, Reshape | Permute | Concat)
