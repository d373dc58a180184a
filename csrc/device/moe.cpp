#include "device/moe.h"

#include <optional>

#include "core/integer.h"
#include "device/routing.h"

namespace mixgemm {
namespace {

// What both products write.
Scalar result_type(const Moe& call) {
  return size_of(call.x.type) == 2 ? call.x.type : Scalar::kFloat32;
}

Epilogue writing(const Matrix& out) {
  return {.out = out.data, .out_stride = out.row_stride, .out_type = out.type};
}

// The kernels for as many tokens as go at once.
class Pass {
 public:
  Pass(const Moe& call, Scratch& scratch) : call_(call), rows_(call.tokens * call.top_k) {
    products_.type = result_type(call);
    if (rows_ == 0) return;
    if (call.routing == Routing::kSorted)
      lay_out_sorted(scratch);
    else
      lay_out_unsorted(scratch);
  }

  void launch(arch::Stream stream) const {
    if (sort_) sort_by_ids(*sort_, stream);
    if (sorted_x_) scatter_rows(scatter(), stream);
    if (gate_up_) gate_up_->launch(stream), down_->launch(stream);
    if (!gate_up_ || call_.routing != Routing::kSumming) sum_choices(sum(), stream);
  }

 private:
  int width() const { return call_.down.storage.shape.n; }

  Epilogue gating(const Matrix& hidden) const {
    Epilogue epilogue = writing(hidden);
    epilogue.activation = call_.activation, epilogue.gated = true;
    return epilogue;
  }

  void lay_out_unsorted(Scratch& scratch) {
    const Matrix hidden = scratch.take_matrix(rows_, call_.down.k, result_type(call_));
    const bool sums = call_.routing == Routing::kSumming;
    if (!sums) products_ = scratch.take_matrix(rows_, width(), result_type(call_));
    gate_up_.emplace(
        call_.gate_up, ExpertInput{call_.x, call_.tokens, call_.coding}, gating(hidden),
        Grouping{.routing = Routing::kUnsorted, .ids = call_.ids, .choices_per_x = call_.top_k},
        nullptr, scratch);
    down_.emplace(call_.down, ExpertInput{hidden, rows_, call_.coding},
                  sums ? call_.epilogue : writing(products_),
                  Grouping{.routing = call_.routing,
                           .routing_is_ready = true,
                           .ids = call_.ids,
                           .weights = call_.weights},
                  nullptr, scratch);
  }

  bool permutes() const { return call_.gate_up.storage.gathered || call_.down.storage.gathered; }

  // Whether the first product finds its rows in x itself, rather than in a sorted copy. A decode
  // kernel reads each row by its own address. TMA copies only neighbouring rows, and a wgmma
  // kernel that gathers with cp.async loses more than the copy costs.
  bool gathers() const {
    const Experts& experts = call_.gate_up;
    const bool read_in_place =
        size_of(call_.x.type) == 2 && call_.coding.quantization == Quantization::kNone;
    return experts.gemm.tile().family == Family::kDecode && !permutes() &&
           (!read_in_place || Linear::kernels_can_read(experts.storage, call_.x, experts.k));
  }

  void lay_out_sorted(Scratch& scratch) {
    const bool gathers = this->gathers();
    sort_ = {call_.ids,
             {take_table(scratch, call_.gate_up, rows_, call_.coding, gathers),
              take_table(scratch, call_.down, rows_, call_.coding)},
             scratch.take<int32_t>(rows_),
             gathers ? scratch.take<int32_t>(rows_) : nullptr,
             permutes() ? scratch.take<int32_t>(rows_) : nullptr};
    // The second product overwrites the sorted copy of x, which is spent by then.
    Scratch shared = scratch;
    if (!gathers) sorted_x_ = scratch.take_matrix(rows_, call_.gate_up.k, call_.x.type);
    products_ = shared.take_matrix(rows_, width(), result_type(call_));
    if (shared.bytes() > scratch.bytes()) scratch = shared;
    const Matrix hidden = scratch.take_matrix(rows_, call_.down.k, result_type(call_));

    gate_up_.emplace(call_.gate_up,
                     sorted_x_ ? ExpertInput{*sorted_x_, rows_, call_.coding}
                               : ExpertInput{call_.x, call_.tokens, call_.coding},
                     gating(hidden),
                     Grouping{.routing = Routing::kSorted,
                              .routing_is_ready = !gathers,
                              .table = sort_->tables[0],
                              .input_rows = sort_->row_tokens,
                              .ids = call_.ids},
                     sort_->row_experts, scratch);
    down_.emplace(
        call_.down, ExpertInput{hidden, rows_, call_.coding}, writing(products_),
        Grouping{.routing = Routing::kSorted, .routing_is_ready = true, .table = sort_->tables[1]},
        sort_->row_experts, scratch);
  }

  ScatterRows scatter() const {
    const Matrix& x = call_.x;
    const int words = size_of(x.type) / 2;  // in an element
    return {.from = static_cast<const uint16_t*>(x.data),
            .from_stride = x.row_stride * words,
            .words = call_.gate_up.k * words,
            .aligned = call_.gate_up.k % 8 == 0 && has_vectors(x, 8),
            .to = static_cast<Word4*>(sorted_x_->data),
            .vectors = static_cast<int>(sorted_x_->row_stride * words / 8),
            .tokens = call_.tokens,
            .top_k = call_.top_k,
            .places = sort_->places};
  }

  SumChoices sum() const {
    const Epilogue& e = call_.epilogue;
    const bool aligned = size_of(e.out_type) == 2 && width() % 8 == 0 &&
                         has_vectors({e.out, e.out_stride, 1, e.out_type}, 8);
    return {.ids = call_.ids,
            .places = sort_ ? sort_->places : nullptr,
            .weights = call_.weights,
            .products = products_,
            .tokens = call_.tokens,
            .top_k = call_.top_k,
            .width = width(),
            .runs = ceil_div(width(), 8),
            .aligned = aligned,
            .epilogue = e};
  }

  const Moe& call_;
  int rows_;
  std::optional<SortByIds> sort_;
  std::optional<Matrix> sorted_x_;
  Matrix products_;
  std::optional<ExpertProduct> gate_up_, down_;
};

template <class T>
T* advanced(T* data, int64_t elements, int bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + elements * bytes);
}

// The same call for one pass, which starts at this token.
Moe pass_from(Moe call, int64_t first) {
  call.tokens = min<int64_t>(call.tokens - first, call.pass_tokens);
  for (Matrix* matrix : {&call.x, &call.weights})
    matrix->data = advanced(matrix->data, first * matrix->row_stride, size_of(matrix->type));
  ExpertIds& ids = call.ids;
  ids.data = advanced(ids.data, first * ids.row_stride, ids.wide ? 8 : 4);
  ids.choices = call.tokens * call.top_k;
  Epilogue& e = call.epilogue;
  e.out = advanced(e.out, first * e.out_stride, size_of(e.out_type));
  e.residual = advanced(e.residual, first * e.residual_stride, size_of(e.residual_type));
  return call;
}

}  // namespace

size_t Moe::scratch_bytes() const {
  Scratch scratch(0);
  const Moe first = pass_from(*this, 0);
  Pass{first, scratch};
  return scratch.bytes();
}

void Moe::launch(uintptr_t base, arch::Stream stream) const {
  for (int64_t first = 0; first < tokens; first += pass_tokens) {
    Scratch scratch(base);
    Pass(pass_from(*this, first), scratch).launch(stream);
  }
}

}  // namespace mixgemm
