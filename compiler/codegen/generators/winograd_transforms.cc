// The transforms of Winograd's patches and products, with channels as the lanes.

#include "compiler/codegen/generators/generators.h"
#include "compiler/ir/winograd.h"
#include "protocol/bundle/kernel_abi.h"

namespace kiln::compiler {
namespace {

static_assert(2 * kWinogradPartChannels * 4 <= protocol::kZeroBytes);

// One task of a transform: some channels of one tile. Creating it emits code.
class WinogradTask {
 public:
  WinogradTask(const Coder& c, const Node& node, int64_t channels, const Code& task) : c_(c) {
    const Exprs& grid = node.exprs("grid");
    const int64_t parts = WinogradParts(channels);
    const int64_t side = node.expr("tile").value();
    const Code tile = task / parts;
    const Code tile_row = tile / c.Size(grid[2]);
    image = tile_row / c.Size(grid[1]);
    top = tile_row % c.Size(grid[1]) * side;
    left = tile % c.Size(grid[2]) * side;
    first = task % parts * kWinogradPartChannels;
    count_ =
        (task % parts < parts - 1).Then(c.Size(kWinogradPartChannels), c.Size(channels) - first);
    start_in_plane = (tile * channels + first) * 4;
    plane_bytes = c.Size(Product(grid) * (4 * channels));
  }

  // Gives `body` the offset in bytes of each vector of the task's channels. If they do not fill the
  // last vector, that overlaps the one before.
  void ForEachVector(const Coder::Body& body) const {
    c_.For(c_.Size(0), count_, c_.lanes(),
           [&](const Code& channel) { body(channel.Min(count_ - c_.lanes()) * 4); });
  }

  Code image;
  Code top;  // This and `left` are those of the tile's first pixel.
  Code left;
  Code first;           // The first channel.
  Code start_in_plane;  // In bytes.
  Code plane_bytes;

 private:
  const Coder& c_;
  Code count_;
};

// Each value is the product of `d` and the polynomial that is zero at all the other finite points.
Codes TransformPatch(const Coder& c, const Codes& d) {
  if (d.size() == 4) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const std::vector<double> points = WinogradPoints(4);
  const std::array squares = {points[0] * points[0], points[1] * points[1]};
  const auto add = [&](double factor, const Code& x, const Code& sum) {
    return c.MultiplyAdd(x, c.Floats(factor), sum);
  };
  Codes values(d.size());
  for (size_t k = 0; k < points.size(); ++k) {
    const Code even = add(-squares[1 - k], d[2], d[4]);
    const Code odd = add(-squares[1 - k], d[1], d[3]);
    values[1 + 2 * k] = add(points[k], odd, even);
    values[2 + 2 * k] = add(-points[k], odd, even);
  }
  for (const size_t k : {0, 1})
    values[5 * k] =
        add(squares[0] * squares[1], d[k], add(-squares[0] - squares[1], d[k + 2], d[k + 4]));
  return values;
}

// Value j sums the products, each times the j-th power of its point.
Codes TransformProducts(const Coder& c, const Codes& m) {
  Codes values(m.size() - 2);
  values.front() = m.front();
  values.back() = m.back();
  for (size_t k = 0; const double point : WinogradPoints(std::ssize(values))) {
    const std::array halves = {m[k + 1] + m[k + 2], m[k + 1] - m[k + 2]};
    double power = 1;
    for (size_t j = 0; j < values.size(); ++j, power *= point) {
      const Code& half = halves[j % 2];
      if (!values[j]) {
        values[j] = half * power;
      } else {
        values[j] = power == 1 ? values[j] + half : c.MultiplyAdd(half, c.Floats(power), values[j]);
      }
    }
    k += 2;
  }
  return values;
}

// Applies `transform` to each row of a square, and then to each column.
void TransformSquare(const Coder& c, int64_t side, Codes (*transform)(const Coder&, const Codes&),
                     const std::function<Code(int64_t, int64_t)>& load,
                     const std::function<void(int64_t, int64_t, const Code&)>& store) {
  std::vector<Codes> rows;
  for (int64_t y = 0; y < side; ++y) {
    Codes row;
    for (int64_t x = 0; x < side; ++x) row.push_back(load(y, x));
    rows.push_back(transform(c, row));
  }
  for (int64_t x = 0; x < std::ssize(rows[0]); ++x) {
    Codes column;
    for (const Codes& row : rows) column.push_back(row[x]);
    for (int64_t y = 0; const Code& value : transform(c, column)) store(y++, x, value);
  }
}

// Emits the epilogue for the task's channels of one pixel, whose convolution is at `values`.
void FinishPixel(const Coder& c, const Node& node, const WinogradTask& task, const Code& y,
                 const Code& x, const Code& values) {
  IndexEmitter scope = c.symbols();
  for (int64_t d = 0; const Code& index : {task.image, task.first, y, x})
    scope.BindSymbol(Cat("i", d++), index.value());
  Exprs offsets = node.exprs("offsets");
  offsets.push_back(node.type().Offset(Variables("i", 4)));
  Codes starts;
  for (const Expr& offset : offsets)
    starts.push_back(c.Buffer(starts.size() + 1) + c.Of(scope.Emit(offset * 4)));
  task.ForEachVector([&](const Code& at) {
    Codes inputs = {c.Load(ElementType::kFloat32, values + at)};
    for (size_t k = 0; k + 1 < starts.size(); ++k) {
      inputs.push_back(offsets[k].Uses("i1") ? c.Load(ElementType::kFloat32, starts[k] + at)
                                             : c.LoadOne(ElementType::kFloat32, starts[k]));
    }
    c.Store(starts.back() + at, c.Apply(node.regions[0], inputs));
  });
}

}  // namespace

void GenerateWinogradInput(Coder& c, const Node& node) {
  const Exprs& shape = node.operands[0].shape();
  const int64_t channels = shape[1].value();
  const int64_t side = node.expr("tile").value() + 2;
  const std::vector<int64_t> pads = node.integers("pads");
  c.ForEachTask([&](const Code& number) {
    const WinogradTask task(c, node, channels, number);
    const Code height = c.Size(shape[2]);
    const Code width = c.Size(shape[3]);
    Codes pixels;
    for (int64_t k = 0; k < side * side; ++k) {
      const Code y = task.top + (k / side - pads[0]);
      const Code x = task.left + (k % side - pads[1]);
      const Code row =
          c.Buffer(0) +
          (((task.image * height + y) * width + task.left) * channels + task.first) * 4;
      pixels.push_back((((y > -1) & (y < height)) & ((x > -1) & (x < width)))
                           .Then(row + (k % side - pads[1]) * channels * 4, c.Zeros()));
    }
    task.ForEachVector([&](const Code& at) {
      const Code start = c.Buffer(1) + task.start_in_plane + at;
      TransformSquare(
          c, side, TransformPatch,
          [&](int64_t y, int64_t x) {
            return c.Load(ElementType::kFloat32, pixels[y * side + x] + at);
          },
          [&](int64_t y, int64_t x, const Code& value) {
            c.Store(start + task.plane_bytes * (y * side + x), value);
          });
    });
  });
}

void GenerateWinogradOutput(Coder& c, const Node& node) {
  const Exprs& shape = node.type().shape;
  const int64_t channels = shape[1].value();
  const int64_t tile = node.expr("tile").value();
  const int64_t pixel_bytes = 4 * std::min(channels, 2 * kWinogradPartChannels);
  const Code pixels = c.Scratch(tile * tile * pixel_bytes);
  c.ForEachTask([&](const Code& number) {
    const WinogradTask task(c, node, channels, number);
    task.ForEachVector([&](const Code& at) {
      const Code start = c.Buffer(0) + task.start_in_plane + at;
      TransformSquare(
          c, tile + 2, TransformProducts,
          [&](int64_t y, int64_t x) {
            return c.Load(ElementType::kFloat32, start + task.plane_bytes * (y * (tile + 2) + x));
          },
          [&](int64_t y, int64_t x, const Code& value) {
            c.Store(pixels + at + (y * tile + x) * pixel_bytes, value);
          });
    });
    c.For(c.Size(0), (c.Size(shape[2]) - task.top).Min(tile), 1, [&](const Code& y) {
      c.For(c.Size(0), (c.Size(shape[3]) - task.left).Min(tile), 1, [&](const Code& x) {
        FinishPixel(c, node, task, task.top + y, task.left + x,
                    pixels + (y * tile + x) * pixel_bytes);
      });
    });
  });
}

}  // namespace kiln::compiler
