// CUDA's maths functions may be a few units in the last place off even where the true result is a whole number:
// pow(3.0, 1.0) is less than 3. A cast or a floor then gives the wrong integer. These versions are exact wherever
// the result can be represented, as a CPU's are, and leave the other arguments to CUDA.

template <class Float> DEVICE bool is_ordinary(Float x) { return x != 0 && x - x == 0; }

// Powers.

// A number of about 106 bits, as a sum of which `high` is the nearest double.
struct DoubleDouble {
  f64 high, low;
};

DEVICE f64 times(f64 a, f64 b) { return a * b; }

DEVICE DoubleDouble times(DoubleDouble a, DoubleDouble b) {
  const f64 product = a.high * b.high;
  if (!is_ordinary(product)) return {product, 0};
  const f64 rest = fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high), high = product + rest;
  return {high, rest - (high - product)};
}

template <class Number> DEVICE Number by_squaring(Number square, int count) {
  Number result{1};
  for (; count; count >>= 1, square = times(square, square))
    if (count & 1) result = times(result, square);
  return result;
}

// Both work with twice the bits of their result, so they round only once. Thus 10 to the -2 is 0.01.

DEVICE f32 whole_power(f32 x, int n) { return f32(by_squaring(n < 0 ? 1 / f64(x) : f64(x), n < 0 ? -n : n)); }

DEVICE f64 whole_power(f64 x, int n) {
  if (n >= 0) return by_squaring(DoubleDouble{x, 0}, n).high;
  const f64 inverse = 1 / x;
  return by_squaring(DoubleDouble{inverse, is_ordinary(inverse) ? fma(-inverse, x, 1.0) * inverse : 0}, -n).high;
}

DEVICE bool is_root(f32 root, f32 x) { return fmaf(root, root, -x) == 0; }
DEVICE bool is_root(f64 root, f64 x) { return fma(root, root, -x) == 0; }
DEVICE f32 square_root(f32 x) { return sqrtf(x); }
DEVICE f64 square_root(f64 x) { return sqrt(x); }

// A float is a whole number over 2^k, so a power can be represented only if k square roots of its base can.
// This takes those roots, and says whether that left a whole exponent, small enough for the result to be in range.
template <class Float> DEVICE bool make_exponent_whole(Float& x, Float& y) {
  while (-2048 < y && y < 2048) {
    if (y == Float(int(y))) return true;
    const Float root = square_root(x);
    if (!(x > 0) || x == 1 || !is_root(root, x)) break;
    x = root, y *= 2;
  }
  return false;
}

DEVICE f32 exact_powf(f32 x, f32 y) { return make_exponent_whole(x, y) ? whole_power(x, int(y)) : powf(x, y); }
DEVICE f64 exact_pow(f64 x, f64 y) { return make_exponent_whole(x, y) ? whole_power(x, int(y)) : pow(x, y); }
DEVICE f32 exact_exp2f(f32 x) { return x == rintf(x) ? exact_powf(2, x) : exp2f(x); }
DEVICE f64 exact_exp2(f64 x) { return x == rint(x) ? exact_pow(2, x) : exp2(x); }

// Logarithms. One that is within its error of a whole number n is worked out again, from x's distance to base^n.

template <class Float> DEVICE Float refined_logarithm(Float rough, Float x, f64 base, f64 log_of_base) {
  constexpr Float error = sizeof(Float) == 4 ? 0x1p-21 : 0x1p-50;
  if (!is_ordinary(rough)) return rough;
  const int n = int(rough + Float(rough < 0 ? -0.5 : 0.5));
  const Float distance = rough - n, margin = error * magnitude(n);
  if (distance > margin || distance < -margin) return rough;
  const f64 power = whole_power(base, n);
  return is_ordinary(power) ? Float(n + (x - power) / power / log_of_base) : rough;
}

constexpr f64 LOG_OF_2 = 0.6931471805599453, LOG_OF_10 = 2.302585092994046;

DEVICE f32 exact_log2f(f32 x) { return refined_logarithm(log2f(x), x, 2, LOG_OF_2); }
DEVICE f64 exact_log2(f64 x) { return refined_logarithm(log2(x), x, 2, LOG_OF_2); }
DEVICE f32 exact_log10f(f32 x) { return refined_logarithm(log10f(x), x, 10, LOG_OF_10); }
DEVICE f64 exact_log10(f64 x) { return refined_logarithm(log10(x), x, 10, LOG_OF_10); }

// Only a hand-written kernel calls the rest. Rounding to float32 hides the error of float64's version.

DEVICE f64 exact_cbrt(f64 x) {
  // An exact root has at most 18 bits, so rounding off the last four gives it.
  const f64 rough = cbrt(x), rounded = bitcast<f64>((bitcast<u64>(rough) + 8) & ~15ull);
  return is_ordinary(x) && x / rounded / rounded == rounded ? rounded : rough;
}

DEVICE f64 exact_hypot(f64 x, f64 y) {
  const f64 square = fma(x, x, y * y);
  return square > 1e-280 && square < 1e280 ? sqrt(square) : hypot(x, y);
}

DEVICE f64 exact_tgamma(f64 x) {
  if (!(x >= 1 && x <= 23 && x == rint(x))) return tgamma(x);  // 22! is the last factorial that a float64 holds.
  f64 product = 1;
  while (--x > 1) product *= x;
  return product;
}

DEVICE f32 exact_cbrtf(f32 x) { return f32(cbrt(f64(x))); }
DEVICE f32 exact_hypotf(f32 x, f32 y) { return f32(hypot(f64(x), f64(y))); }
DEVICE f32 exact_tgammaf(f32 x) { return f32(tgamma(f64(x))); }
