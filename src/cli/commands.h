// The commands. Each throws an Error if it fails.
#pragma once

#include "cli/options.h"

namespace silt {

void run_command(const ModelOptions& model, const ReplyOptions& options, const RunOptions& run);
void chat_command(const ModelOptions& model, const ReplyOptions& options);
void teach_command(const ModelOptions& model, const TeachOptions& options);
void facts_command(const ModelOptions& options, const FactsOptions& facts);
void forget_command(const ModelOptions& model, const ForgetOptions& options);
void serve_command(const ModelOptions& model, const ServeOptions& options);
void export_command(const ModelOptions& model, const ExportOptions& options);
void qa_command(ModelOptions model, const QaOptions& options);
void bench_command(const ModelOptions& model, const BenchOptions& options);
void logits_command(const ModelOptions& model, const LogitsOptions& options);
void tokenize_command(const ModelOptions& model, const std::optional<std::string>& raw);
void pull_command(const ModelOptions& options);
void info_command(const ModelOptions& options);
void list_command(bool json);
void rm_command(const std::vector<std::string>& names, bool json);
void ps_command(const PsOptions& server, bool json);
void default_command(const std::string& name, bool clear);

}  // namespace silt
