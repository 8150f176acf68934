#pragma once

#include "core/weights/linear_storage.h"

// The base model's weights, for the layers that a model has declared and a source has located.
namespace ringtune {

class StreamedWeights;

// What load_base_weights leaves on the device, besides the parameters.
int64_t base_weight_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format);
// What load_base_weights takes on top of that while it runs.
int64_t loading_bytes(const Layers& layers, const WeightSource& source, const WeightFormat& format);

// Streams and quantises tensor by tensor, so the unquantised model is never whole in memory. Weights that
// are trained go to their parameters' masters, which must have been allocated. What is `streamed` stays where
// it is.
void load_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format, Device& device,
                       const StreamedWeights* streamed = nullptr);

// Lets go of the linear layers' frozen matrices, and reads them again in `format`.
void compact_base_weights(Layers& layers, const WeightSource& source, const WeightFormat& format,
                          Device& device);

}  // namespace ringtune
