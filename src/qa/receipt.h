// What `silt qa` found, with what is needed to tell which files, build and devices it was.
#pragma once

#include <map>
#include <optional>

#include "qa/check.h"

namespace silt {

using Checks = std::vector<std::pair<std::string, Check>>;

struct DeviceReceipt {
  std::string requested;
  std::optional<std::string> device;  // the one that ran
  std::optional<std::string> description;
  Checks checks;
};

struct ModelReceipt {
  std::string name;
  std::optional<std::string> fingerprint;
  std::map<std::string, std::optional<std::string>> checksums;  // SHA-256 by file; a build without OpenSSL has none
  Checks checks;
  std::vector<DeviceReceipt> devices;
};

struct Receipt {
  std::vector<ModelReceipt> models;

  int count(Check::Status status) const;
  std::string json() const;
};

}  // namespace silt
