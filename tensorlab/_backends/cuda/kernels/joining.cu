struct Piece { Index address, first, width; };
struct Pieces { Piece at[128]; };

// Copies pieces (outer, width) side by side into columns `first` on of a result (outer, all_width).
KERNEL join(Index count, Pieces pieces, Index number, Index all_width, T *result) {
  Index first = pieces.at[0].first;
  Index width = pieces.at[number - 1].first + pieces.at[number - 1].width - first;
  FOR_EACH(i, count) {
    Index row = i / width, column = first + i % width;
    int low = 0, high = number;
    while (high - low > 1) {
      int middle = (low + high) / 2;
      if (pieces.at[middle].first <= column) low = middle;
      else high = middle;
    }
    Piece piece = pieces.at[low];
    const T *source = (const T *)piece.address;
    result[row * all_width + column] = source[row * piece.width + column - piece.first];
  }
}
