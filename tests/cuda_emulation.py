"""Two emulations by which the CUDA path runs on a CPU. Neither covers streams, TF32, memory or real kernels.

`Marks` calls some CPU memory "cuda" and refuses to mix it with the rest. `Graph` stands in for a CUDA graph: it records
one step's ATen calls, undoes their writes, and replays them into the same tensors.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten, functorch = torch.ops.aten, torch._C._functorch
CUDNN_STEPS = 65_535
# A tensor on the GPU may be given indices on the CPU.
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
FROM_HOST = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


def tensors_in(*trees):
    return [each for each in tree_leaves(trees) if isinstance(each, torch.Tensor)]


def memory_of(tensor):
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(memory_of(tensor), "on_gpu", False)


def device_named(value):
    return torch.device(value).type if isinstance(value, str | torch.device) else None


class Moved(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_gpu):
        context.to_gpu = to_gpu
        if Graph.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        copy = tensor.clone()
        memory_of(copy).on_gpu = to_gpu
        return copy

    @staticmethod
    def backward(context, gradient):
        return Moved.apply(gradient, not context.to_gpu), None


class Marks(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.making_on_gpu = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, own = dict(kwargs or {}), args[0] if args and isinstance(args[0], torch.Tensor) else None
        if own is not None and on_gpu(own):
            if function == torch.Tensor.is_cuda.__get__:
                return True
            if function == torch.Tensor.device.__get__:
                return torch.device("cuda", 0)
            if function in (torch.Tensor.numpy, torch.Tensor.__array__):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            recurrent = function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
            if recurrent and torch.backends.cudnn.enabled and max(own.shape[:2]) > CUDNN_STEPS:
                raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")
        if function in (torch.Tensor.cpu, torch.Tensor.cuda):
            function, args = torch.Tensor.to, (own, function.__name__)
        wanted = device_named(kwargs.get("device"))
        if function is torch.Tensor.to and device_named(args[1] if len(args) > 1 else None):
            wanted, args = device_named(args[1]), (own, "cpu", *args[2:])
        elif wanted:
            kwargs["device"] = "cpu"
        if function is torch.Tensor.new_tensor and not wanted:
            wanted = "cuda" if on_gpu(own) else "cpu"
        if function in (torch.Tensor.to, *FROM_HOST):
            result = function(*args, **kwargs)
            return Moved.apply(result, wanted == "cuda") if wanted and on_gpu(result) != (wanted == "cuda") else result
        # What torch makes inside a call, it makes on the device of that call's tensors.
        self.making_on_gpu = wanted == "cuda" if wanted else any(map(on_gpu, tensors_in(args, kwargs)))
        try:
            return function(*args, **kwargs)
        finally:
            self.making_on_gpu = False


class NoMixing(TorchDispatchMode):
    def __init__(self, marks):
        super().__init__()
        self.marks = marks

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        given = tensors_in(args, kwargs)
        may_mix = operator is aten.copy_.default or (operator.overloadpacket in INDEXING and on_gpu(args[0]))
        if len({on_gpu(each) for each in given if each.dim()}) > 1 and not may_mix:
            raise RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu")
        result = operator(*args, **(kwargs or {}))
        if (any(map(on_gpu, given)) if given else self.marks.making_on_gpu) and operator is not aten.copy_.default:
            for each in tensors_in(result):
                memory_of(each).on_gpu = True
        return result


class Graph(TorchDispatchMode):
    capturing, replays = False, 0

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        by_mask = operator is not aten.index.Tensor or any(each.dtype == torch.bool for each in tensors_in(args[1]))
        if by_mask and {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            raise RuntimeError(f"CUDA error: {operator} waits for the device, while a stream is capturing")
        named = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
        changed = [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]
        written = [] if torch.Tag.inplace_view in operator.tags else tensors_in([named.get(each) for each in changed])
        self.before += [(each.detach(), each.clone()) for each in written]
        # Detached twins keep today's shapes, should the tensors be reshaped in place later.
        frozen = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
        result = operator(*args, **kwargs)
        given = {memory_of(each).data_ptr() for each in tensors_in(args, kwargs)}
        made = {
            n: each.detach() for n, each in enumerate(tensors_in(result)) if memory_of(each).data_ptr() not in given
        }
        if written or made:
            self.calls.append((operator, frozen, made))
        return result

    @contextmanager
    def capture(self, **_):
        Graph.capturing = True
        try:
            with self:
                yield
        finally:
            Graph.capturing = False
            with torch.no_grad():
                for tensor, old in reversed(self.before):
                    tensor.copy_(old)

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        with torch._C.DisableTorchFunction():
            for operator, (args, kwargs), made in self.calls:
                results = tensors_in(operator(*args, **kwargs))
                for number, tensor in made.items():
                    tensor.copy_(results[number])


@contextmanager
def emulated_gpu():
    Graph.replays = 0
    stand_ins = {
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "stream": lambda _: nullcontext(),
        "device": lambda _: nullcontext(),
        **dict.fromkeys(("Stream", "current_stream", "set_stream", "synchronize"), lambda *_: None),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **stand_ins))
        stack.enter_context(mock.patch("torch.backends.cudnn.is_acceptable", return_value=False))
        stack.enter_context(NoMixing(stack.enter_context(Marks())))
        yield
