#pragma once

#include <string_view>

// Names come from users, servers and index files, and end up in paths and URLs. These checks come first.
namespace ringtune {

enum class RepoKind { kModel, kDataset };

// "name" or "owner/name", by the Hub's rules.
bool is_repo_name(std::string_view name);
bool is_commit(std::string_view text);
bool is_sha256(std::string_view text);
// Whether the etag is fit to be a blob's file name.
bool is_safe_etag(std::string_view etag);
// A relative path that cannot leave its folder: a file of a model, or a branch.
bool is_inner_path(std::string_view path);

std::string_view without_outer_space(std::string_view text);

}  // namespace ringtune
