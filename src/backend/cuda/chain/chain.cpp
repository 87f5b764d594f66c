// Gathers ops into a chain, deals its products to the blocks, and routes their outs.
#include "backend/cuda/chain/chain.h"

#include <set>
#include <tuple>

namespace silt::cuda {
namespace {

constexpr int min_pass_units = 3 * chain_warps;
constexpr int max_team_rows = 4;               // for more, the kernels of product_split.cu are faster
constexpr int spared_shared_bytes = 8 * 1024;  // for the kernels before and after, which overlap with a chain
constexpr int float_bytes = sizeof(float);
constexpr int row_factor_bytes = max_chained_rows * float_bytes;

int room_of(const Device& device) {
  return device.max_shared_bytes() - (device.runs_sm_90_code() ? spared_shared_bytes : 0);
}

int halves_bytes(const Link& link) { return link.rows.value * row_stride(link.chunks.value) * 16; }

int factor_bytes(const Link& link) { return round_up(2 * link.rows.value * link.chunks.value * float_bytes, 16); }

// The factors, and a FoldedWrite's scales and squares.
int side_bytes(const Link& link) {
  const int folded = link.chunks.value * chunk_columns + max_chained_rows * link.write.stream_chunks.value;
  return row_factor_bytes + factor_bytes(link) + (link.write.y != nullptr ? folded : 0) * float_bytes;
}

// Of one tile of each matrix.
int sum_bytes(const Link& link) {
  return link.matrices * link.chunks.value * link.rows.value * tile_rows * float_bytes;
}

// Of enough units that a pass keeps the warps busy for a while.
int min_sum_bytes(const Link& link) {
  return ceil_div(min_pass_units, link.matrices * link.chunks.value) * sum_bytes(link);
}

// Of the shared memory, besides the ring.
int work_bytes(const Link& link) { return side_bytes(link) + halves_bytes(link) + min_sum_bytes(link); }

// The segments that have blocks and outs of their own.
template <class AnyLink>
auto deals_of(AnyLink& link) {
  const auto count = std::ranges::count_if(link.segments, [](const Deal& deal) { return deal.matrix.rows > 0; });
  return std::span(link.segments, link.matrices > 1 ? 1 : count);
}

// Gives each next block of a team to the segment whose blocks have the most bytes.
Link dealt(Link link, int teams, const Device& device) {
  const int chunks = teams > 1 ? link.split_chunks : link.input.chunks();
  const Matrix& first_matrix = link.segments[0].matrix;
  const Matrix& second = link.streams != nullptr ? first_matrix : link.segments[1].matrix;
  const bool alike = std::tie(first_matrix.codes, first_matrix.scales, first_matrix.zero) ==
                     std::tie(second.codes, second.scales, second.zero);
  link.woven = Divisor(alike ? link.matrices : 1);
  link.teams = teams;
  link.rows = Divisor(link.input.rows);
  link.chunks = Divisor(chunks);
  link.last_chunks = Divisor(link.input.chunks() - (teams - 1) * chunks);
  link.team_blocks = Divisor(device.processors() / teams);
  const std::span<Deal> deals = deals_of(link);
  const auto tiles = [](const Deal& deal) { return ceil_div(deal.matrix.tiles(), deal.blocks); };
  const auto burden = [&](const Deal& deal) { return tiles(deal) == 1 ? 0 : tiles(deal) * deal.matrix.unit_bytes; };
  for (Deal& deal : deals) deal.blocks = 1;
  for (auto given = std::ssize(deals); given < link.team_blocks.value; ++given)
    ++std::ranges::max_element(deals, {}, burden)->blocks;
  int first = 0;
  for (Deal& deal : deals) {
    deal.block_tiles = tiles(deal);
    link.writing_block = deal.first_block = first;
    first += deal.blocks;
  }
  return link;
}

// In the time of a unit's multiplication.
int duration(const Link& link) {
  constexpr int mailing = 24;
  const int tiles = std::ranges::max(deals_of(link), {}, &Deal::block_tiles).block_tiles;
  return tiles * link.chunks.value + link.rows.value * link.chunks.value / 4 + (link.teams > 1 ? mailing : 0);
}

Deal deal_of(const ProductSegment& segment) { return {segment, nullptr, 0, Divisor(load_units(segment.matrix.codes))}; }

size_t team_sum_count(const Link& link) {
  return link.teams > 1 ? static_cast<size_t>(link.teams) * link.rows.value * link.sum_columns : 0;
}

size_t input_count(const Link& link) { return static_cast<size_t>(link.rows.value) * link.input.columns; }

// Calls visit(out, its mail, how many numbers it has) for each of a link's outs.
template <class Visit>
void each_out(Link& link, Visit visit) {
  const auto rows = static_cast<size_t>(link.rows.value);
  for (Deal& deal : deals_of(link)) visit(deal.out, deal.mail, rows * deal.matrix.rows);
  if (link.write.y == nullptr) return;
  visit(link.write.normed, link.write.normed_mail, input_count(link));
  visit(link.write.out, link.write.out_mail, input_count(link));
}

size_t max_mail_bytes(std::span<Link> links) {
  size_t bytes = 0;
  for (Link& link : links) {
    bytes += team_sum_count(link) * float_bytes + 2 * Scratch::alignment;
    if (&link == &links.back()) break;
    each_out(link, [&](float*, float*, size_t count) { bytes += count * float_bytes + Scratch::alignment; });
  }
  return bytes;
}

bool fits(const Link& link, const Device& device) { return work_bytes(link) <= room_of(device) / 2; }

// With teams or without, whichever ends sooner: the bits are the same. A norm and a GLU need whole sums.
Link link_of(const Product& product, const Device& device) {
  Link link{{.input = product.input,
             .sum_columns = product.sum_columns,
             .residual = product.residual,
             .matrices = product.glu ? 2 : 1,
             .split_chunks = product.split_chunks}};
  std::ranges::transform(std::span(product.segments, product.count), link.segments, deal_of);
  const Link whole = dealt(link, 1, device);
  if (product.glu || product.input.norm_scale != nullptr || product.input.rows > max_team_rows ||
      product.splits * product.count > device.processors())
    return whole;
  const Link split = dealt(link, product.splits, device);
  return duration(split) < duration(whole) || !fits(whole, device) ? split : whole;
}

Link link_of(const StreamRead& read, const Device& device) {
  Link link{{.input = read.low, .streams = read.x, .matrices = read.streams, .split_chunks = read.low.chunks()}};
  link.segments[0] = deal_of({.matrix = read.matrix, .out = read.out});
  link.segments[0].matrix.rows = read.width;
  return dealt(link, 1, device);
}

bool has_few_rows(Value value, const Run& run) { return run.rows(value) > 0 && run.rows(value) <= max_chained_rows; }

std::vector<Link> links_of(const Op& op, const Run& run) {
  std::vector<Link> links;
  if (const auto* linear = std::get_if<Linear>(&op); linear != nullptr && has_few_rows(linear->x, run)) {
    for (int first = 0; first < std::ssize(linear->segments); first += Product::max_segments)
      links.push_back(link_of(describe_product(*linear, first, run), run.device));
  } else if (const auto* read = std::get_if<ReadStreams>(&op); read != nullptr && has_few_rows(read->x, run)) {
    if (const auto fused = describe_read(*read, run)) links.push_back(link_of(*fused, run.device));
  }
  return links;
}

// Each team's columns must lie in one stream, with a warp for each of their chunks and for every two of the stream's.
bool try_folding(const StreamWrite& write, Link& link, const Device& device) {
  const int teams = ceil_div(link.input.chunks(), link.split_chunks);
  if (write.x == nullptr || write.gates == nullptr || write.normed != link.input.x ||
      link.input.norm_scale != nullptr || link.matrices > 1 || link.residual != nullptr ||
      write.width % (link.split_chunks * chunk_columns) != 0 || link.split_chunks > chain_warps ||
      write.width > 2 * chain_warps * chunk_columns || teams * std::ssize(deals_of(link)) > device.processors())
    return false;
  link = dealt(link, teams, device);
  link.write = {write, nullptr, nullptr, Divisor(write.width / chunk_columns)};
  link.input.x = nullptr;  // no block reads it
  return true;
}

// Moves the next op from the run to the links. A write of streams goes with the product after it.
bool try_adding(std::vector<Link>& links, Run& run) {
  const auto* write = std::get_if<WriteStreams>(&run.later.front());
  const size_t ops = write != nullptr ? 2 : 1;
  if (run.later.size() < ops) return false;
  std::vector<Link> added = links_of(run.later[ops - 1], run);
  if (added.empty() || links.size() + added.size() > max_links) return false;
  if (write != nullptr && !try_folding(describe_write(*write, run), added.front(), run.device)) return false;
  if (!std::ranges::all_of(added, [&](const Link& link) { return fits(link, run.device); })) return false;
  added.insert(added.begin(), links.begin(), links.end());
  if (max_mail_bytes(added) > mailbox_bytes) return false;
  links = std::move(added);
  run.later = run.later.subspan(ops);
  return true;
}

// The outs of these ops that are read after them.
std::set<const float*> lasting_outs(std::span<const Op> ops, const Run& run) {
  std::set<const float*> outs;
  for (const Op& op : ops) {
    for (const Value value : operands(op).writes) {
      if (run.last_readers[value.id] >= run.next_index()) outs.insert(run.at(value));
    }
  }
  return outs;
}

// How many of the first links each take in all that the one before put out. Whoever makes an out of one of them knows
// that the earlier ones have read their inputs.
size_t count_ordered(std::span<const Link> links) {
  size_t count = 0;
  for (; count < links.size() && links[count].write.y == nullptr; ++count) {
    if (count == 0) continue;
    const std::span<const Deal> before = deals_of(links[count - 1]);
    if (before.size() > 1 || links[count].input.x != before[0].out) break;
  }
  return count;
}

// From the last link back, since values take turns at an address.
void route(std::span<Link> links, std::set<const float*> lasting, Scratch& mail) {
  const size_t ordered = count_ordered(links);
  std::vector<const float**> readers;
  for (size_t index = links.size(); index-- > 0;) {
    Link& link = links[index];
    bool lasts = false;
    each_out(link, [&](float*& out, float*& own_mail, size_t count) {
      for (const float** reader : readers) {
        if (*reader != out) continue;
        if (own_mail == nullptr) own_mail = mail.take<float>(static_cast<int64_t>(count));
        *reader = own_mail;
      }
      if (lasting.erase(out) == 0) out = nullptr;
      lasts = lasts || out != nullptr;
    });
    if (lasts && index >= ordered) link.arrivals = mail.take<uint32_t>(2);
    if (link.teams > 1) link.team_sums = mail.take<float>(static_cast<int64_t>(team_sum_count(link)));
    readers.insert(readers.end(),
                   {&link.input.x, &link.residual, &link.streams, &link.write.x, &link.write.gates, &link.write.y});
  }
}

// The ring comes first in the shared memory, and then each link's factors, halves and sums. Returns the ring's slots.
int lay_out(std::span<Link> links, int room) {
  const int max_work = work_bytes(*std::ranges::max_element(links, {}, work_bytes));
  const int slots = std::min(max_ring_slots, (room - ring_barrier_bytes - max_work) / ring_slot_bytes);
  const int start = ring_barrier_bytes + slots * ring_slot_bytes;
  for (Link& link : links) {
    const int sums_at = start + side_bytes(link) + halves_bytes(link);
    link.factors_at = start + row_factor_bytes;
    link.operand_at = start + side_bytes(link);
    link.sums_at = sums_at;
    link.pass_tiles = (room - sums_at) / sum_bytes(link);
  }
  return slots;
}

}  // namespace

bool try_chain(Run& run) {
  if (run.rehearsal) return false;  // it counts the costlier way
  const std::span<const Op> ops = run.later;
  std::vector<Link> links;
  while (!run.later.empty() && try_adding(links, run)) continue;
  if (links.empty()) return false;

  std::byte* mailbox = run.mailboxes + (run.stale_mail.data() == run.mailboxes ? mailbox_bytes : 0);
  Scratch mail(mailbox);
  route(links, lasting_outs(ops.first(ops.size() - run.later.size()), run), mail);
  Chain chain{.count = static_cast<int>(links.size()),
              .slots = Divisor(lay_out(links, room_of(run.device))),
              .mail = {mailbox, mail.peak()},
              .stale_mail = run.stale_mail};
  run.stale_mail = chain.mail;
  std::ranges::copy(links, chain.links);
  const auto next = std::ranges::find_if(run.later, [](const Op& op) { return std::holds_alternative<Linear>(op); });
  if (next != run.later.end() && has_few_rows(std::get<Linear>(*next).x, run))
    chain.links[chain.count] = links_of(*next, run).front();
  enqueue_chain(chain, room_of(run.device), run);
  return true;
}

}  // namespace silt::cuda
