"""The typed constructors, which make tensors on the current GPU."""

from tensorlab._base import dtypes
from tensorlab._tensor.legacy import typed_class

BFloat16Tensor = typed_class(dtypes.bfloat16, cuda=True)
BoolTensor = typed_class(dtypes.bool_, cuda=True)
ByteTensor = typed_class(dtypes.uint8, cuda=True)
CharTensor = typed_class(dtypes.int8, cuda=True)
DoubleTensor = typed_class(dtypes.float64, cuda=True)
FloatTensor = typed_class(dtypes.float32, cuda=True)
HalfTensor = typed_class(dtypes.float16, cuda=True)
IntTensor = typed_class(dtypes.int32, cuda=True)
LongTensor = typed_class(dtypes.int64, cuda=True)
ShortTensor = typed_class(dtypes.int16, cuda=True)
Tensor = FloatTensor
