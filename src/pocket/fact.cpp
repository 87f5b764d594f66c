#include "pocket/fact.h"

#include "base/error.h"
#include "base/hash.h"

namespace silt {

std::string fact_id(const Fact& fact) {
  uint64_t id = 0;
  for (const auto field :
       {&Fact::text, &Fact::heading, &Fact::before, &Fact::subject, &Fact::question, &Fact::answer}) {
    id = hash(fact.*field, id);
  }
  return text("{:010x}", id >> 24U);
}

void NeuronRows::append(const NeuronRows& more) {
  for (const auto part : {&NeuronRows::gate, &NeuronRows::up, &NeuronRows::down}) {
    (this->*part).insert((this->*part).end(), (more.*part).begin(), (more.*part).end());
  }
}

uint64_t group_seed(std::span<const Fact> facts) {
  uint64_t seed = 0;
  for (const Fact& fact : facts) {
    seed = hash(fact.id, seed);
    for (const std::string& question : fact.asked) seed = hash(question, seed);
  }
  return seed;
}

std::string group_name(std::span<const Fact> facts) { return text("{:016x}", group_seed(facts)); }

}  // namespace silt
