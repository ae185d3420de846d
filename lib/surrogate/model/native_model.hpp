#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <cohort/surrogate/model.hpp>

#include "surrogate/graph/graph.hpp"
#include "surrogate/model/config.hpp"
#include "surrogate/model/snapshot.hpp"

// The kinds of model that are graphs: "dense" and "onnx".

namespace cohort::detail::surrogate {

bool is_native_kind(std::string_view kind);

/// An ONNX file's contents, with its weights from other files, so that saves carry it whole.
std::string read_onnx_file(const std::filesystem::path& path);

/// `file` is the contents of "model.file".
std::unique_ptr<surrogate::Model> make_native_model(const SurrogateConfig& config,
                                                    std::string_view file);

/// The graph with a snapshot's weights, whose memory it may share.
Graph trained_graph(const SurrogateConfig& config, const Snapshot& snapshot);

}  // namespace cohort::detail::surrogate
