#pragma once

namespace ringtune {

enum class ModelKind {
  kDecoder,         // takes one stream of sequences
  kEncoderDecoder,  // takes two
  kEncoder,         // takes one, and generates nothing
};

}  // namespace ringtune
