#include "qa/receipt.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "base/system.h"
#include "hub/remote.h"

namespace silt {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::optional<std::string>& value) { return value ? Json(*value) : Json(); }

Json to_json(const Checks& checks) {
  Json all = Json::object();
  for (const auto& [name, check] : checks) {
    Json one = Json({{"status", check.status_name()}, {"detail", check.detail}});
    for (const auto& [figure, value] : check.figures) one[figure] = value;
    all[name] = std::move(one);
  }
  return all;
}

Json to_json(const ModelReceipt& model) {
  Json checksums = Json::object();
  for (const auto& [file, checksum] : model.checksums) checksums[file] = or_null(checksum);
  Json devices = Json::array();
  for (const DeviceReceipt& run : model.devices) {
    devices.push_back(Json({{"requested", run.requested},
                            {"device", or_null(run.device)},
                            {"description", or_null(run.description)},
                            {"checks", to_json(run.checks)}}));
  }
  return Json({{"model", model.name},
               {"fingerprint", or_null(model.fingerprint)},
               {"sha256", checksums},
               {"checks", to_json(model.checks)},
               {"devices", devices}});
}

}  // namespace

int Receipt::count(Check::Status status) const {
  int total = 0;
  const auto add = [&](const Checks& checks) {
    for (const auto& [name, check] : checks) total += check.status == status ? 1 : 0;
  };
  for (const ModelReceipt& model : models) {
    add(model.checks);
    for (const DeviceReceipt& run : model.devices) add(run.checks);
  }
  return total;
}

std::string Receipt::json() const {
  Json all = Json::array();
  for (const ModelReceipt& model : models) all.push_back(to_json(model));
  const Json build =
      Json({{"version", SILT_VERSION}, {"compiler", __VERSION__}, {"sha256", or_null(sha256_of(executable_path()))}});
  return Json({{"passed", count(Check::Status::passed)},
               {"failed", count(Check::Status::failed)},
               {"not_run", count(Check::Status::not_run)},
               {"unix_time", int64_t{std::time(nullptr)}},
               {"build", build},
               {"processor", processor_name()},
               {"models", all}})
             .dump(2, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace silt
