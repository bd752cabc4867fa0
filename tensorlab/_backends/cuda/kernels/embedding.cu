// A row out of range is skipped: the forward pass has reported it.
KERNEL embedding_backward(Index count, Index width, Index rows, Index padding, const T *grad,
                          const Index *indices, A *result) {
  FOR_EACH(i, count) {
    Index row = indices[i / width];
    if (row < 0 || row >= rows || row == padding) continue;
    atomicAdd(result + row * width + i % width, (A)grad[i]);
  }
}
