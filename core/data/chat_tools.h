#pragma once

#include "core/chat/jinja/value.h"

// Tools and their calls, in the form that transformers gives to templates. Every failure is a chat::Fault.
namespace ringtune {

// An object, or the JSON of one in a string, which is how tables store objects of varying keys.
chat::Value object_in(const chat::Value& value);
// Undoes what Arrow does to give all rows one type, at any depth: the entries that are null go, and a whole
// number is an integer again.
chat::Value without_padding(const chat::Value& value);

// From one call or a list, or their JSON. Each has a "function" with a "name", and "arguments" that are no
// longer JSON in a string.
chat::Items usual_calls(const chat::Value& calls);
// Set `are_functions` for OpenAI's older form, in which a schema is not wrapped in a "function" object.
chat::Items usual_tools(const chat::Items& tools, bool is_padded, bool are_functions);
// Turns a call's 3.0 into 3 wherever its tool's schema asks for an integer.
void restore_integers(const chat::Items& tools, chat::Items& messages);

}  // namespace ringtune
