#pragma once

// What the stand-in driver exports beyond CUDA's API, for the stand-in runtime and for Python.
extern "C" {

// Names the runtime's call on whose behalf this thread now calls the driver. Null ends that.
void halfcheck_enter(const char* call);
// Reports a call or a feature that is not emulated, and returns the error code for that.
int halfcheck_unsupported(const char* what);
// Why a call last failed with this code, or null if there is no more to say than the code.
const char* halfcheck_explain(int code);
// Records that a framework runs its own ops on the CPU.
void halfcheck_note_host_ops(const char* framework);
// Records what to tell the user if no kernel is ever launched.
void halfcheck_explain_idleness(const char* reason);
// Records why the command cannot be run.
void halfcheck_cannot_run(const char* reason);
}
