// Sliding windows over planes of three dimensions, for convolution and pooling. An image of fewer
// dimensions has leading ones of size 1. A "spot" is the place of one window.

struct Windows { int size[3], count[3], kernel[3], stride[3], padding[3], dilation[3]; };
struct Point { int at[3]; };

static __device__ int volume(const int *sizes) { return sizes[0] * sizes[1] * sizes[2]; }

static __device__ Point unravel(int flat, const int *sizes) {
  return {{flat / sizes[2] / sizes[1], flat / sizes[2] % sizes[1], flat % sizes[2]}};
}

#define FOR_EACH_TAP(tap, w)                                   \
  for (Point tap = {}; tap.at[0] < w.kernel[0]; tap.at[0]++)   \
    for (tap.at[1] = 0; tap.at[1] < w.kernel[1]; tap.at[1]++)  \
      for (tap.at[2] = 0; tap.at[2] < w.kernel[2]; tap.at[2]++)

// The pixel under a tap of the window at a spot, or -1 in the padding.
static __device__ __forceinline__ int pixel_under(const Windows &w, Point spot, Point tap) {
  int flat = 0;
#pragma unroll
  for (int d = 0; d < 3; d++) {
    int at = spot.at[d] * w.stride[d] - w.padding[d] + tap.at[d] * w.dilation[d];
    if (at < 0 || at >= w.size[d]) return -1;
    flat = flat * w.size[d] + at;
  }
  return flat;
}

// The spot of the window that has this tap over a pixel, or -1 if there is none.
static __device__ __forceinline__ int spot_over(const Windows &w, Point pixel, Point tap) {
  int flat = 0;
#pragma unroll
  for (int d = 0; d < 3; d++) {
    int offset = pixel.at[d] + w.padding[d] - tap.at[d] * w.dilation[d], at = offset / w.stride[d];
    if (offset < 0 || at * w.stride[d] != offset || at >= w.count[d]) return -1;
    flat = flat * w.count[d] + at;
  }
  return flat;
}

// From an image (batch, channels, pixels) to columns (channels, taps, batch, spots). A thread
// takes one window of one plane.
KERNEL unfold(Index count, Windows w, Index batch, Index channels, const T *image, T *columns) {
  FOR_EACH(i, count) {
    Index spots = volume(w.count), sample = i / spots % batch, channel = i / spots / batch;
    Point spot = unravel(i % spots, w.count);
    const T *plane = image + (sample * channels + channel) * volume(w.size);
    Index at = (channel * volume(w.kernel) * batch + sample) * spots + i % spots;
    FOR_EACH_TAP(tap, w) {
      int pixel = pixel_under(w, spot, tap);
      columns[at] = pixel < 0 ? T((A)0) : plane[pixel];
      at += batch * spots;
    }
  }
}

// The transpose of `unfold`. Each pixel gathers its terms, so there are no atomics.
KERNEL fold(Index count, Windows w, Index batch, Index channels, const T *columns, T *image) {
  FOR_EACH(i, count) {
    Index pixels = volume(w.size), spots = volume(w.count);
    Index channel = i / pixels % channels, sample = i / pixels / channels;
    Index row = (channel * volume(w.kernel) * batch + sample) * spots;
    Point pixel = unravel(i % pixels, w.size);
    A total = 0;
    FOR_EACH_TAP(tap, w) {
      int spot = spot_over(w, pixel, tap);
      if (spot >= 0) total += (A)columns[row + spot];
      row += batch * spots;
    }
    image[i] = T(total);
  }
}

KERNEL max_pool(Index count, Windows w, const T *input, T *output, Index *indices) {
  FOR_EACH(i, count) {
    const T *plane = input + i / volume(w.count) * volume(w.size);
    Point spot = unravel(i % volume(w.count), w.count);
    A best = NEGATIVE_INFINITY;
    int chosen = -1;
    FOR_EACH_TAP(tap, w) {
      int pixel = pixel_under(w, spot, tap);
      if (pixel < 0) continue;
      A value = (A)plane[pixel];
      if (chosen < 0 || value > best || value != value) best = value, chosen = pixel;
    }
    output[i] = T(best);
    indices[i] = chosen < 0 ? 0 : chosen;
  }
}

KERNEL max_pool_backward(Index count, Index spots, Index pixels, const T *grad,
                         const Index *indices, A *result) {
  FOR_EACH(i, count) {
    Index pixel = indices[i];
    if (0 <= pixel && pixel < pixels) atomicAdd(result + i / spots * pixels + pixel, (A)grad[i]);
  }
}

// What a window's sum is divided by, where `divisor` is 0 unless the user gave one.
static __device__ A divisor_of(const Windows &w, Point spot, Index counts_padding, Index divisor) {
  if (divisor) return divisor;
  int taps = 1;
#pragma unroll
  for (int d = 0; d < 3; d++) {
    int start = spot.at[d] * w.stride[d] - w.padding[d], edge = counts_padding ? w.padding[d] : 0;
    taps *= min(start + w.kernel[d], w.size[d] + edge) - max(start, -edge);
  }
  return taps;
}

KERNEL avg_pool(Index count, Windows w, Index counts_padding, Index divisor, const T *input,
                T *output) {
  FOR_EACH(i, count) {
    const T *plane = input + i / volume(w.count) * volume(w.size);
    Point spot = unravel(i % volume(w.count), w.count);
    A total = 0;
    FOR_EACH_TAP(tap, w) {
      int pixel = pixel_under(w, spot, tap);
      if (pixel >= 0) total += (A)plane[pixel];
    }
    output[i] = T(total / divisor_of(w, spot, counts_padding, divisor));
  }
}

KERNEL avg_pool_backward(Index count, Windows w, Index counts_padding, Index divisor,
                         const T *grad, T *result) {
  FOR_EACH(i, count) {
    const T *plane = grad + i / volume(w.size) * volume(w.count);
    Point pixel = unravel(i % volume(w.size), w.size);
    A total = 0;
    FOR_EACH_TAP(tap, w) {
      int spot = spot_over(w, pixel, tap);
      if (spot < 0) continue;
      total += (A)plane[spot] / divisor_of(w, unravel(spot, w.count), counts_padding, divisor);
    }
    result[i] = T(total);
  }
}
