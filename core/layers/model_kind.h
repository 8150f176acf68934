#pragma once

namespace ringtune {

enum class ModelKind {
  kDecoder,         // takes one stream of sequences
  kEncoderDecoder,  // takes two
};

}  // namespace ringtune
