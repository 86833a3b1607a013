#pragma once

namespace halfcheck {

// On the emulator, a launcher runs in a second run of this same program, so main() must call this
// first. It returns at once, except in that second run.
void serve_if_launcher_helper(int argc, char** argv);

}  // namespace halfcheck
