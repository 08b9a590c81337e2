// Extension modules share no symbols, so this one needs its own copy of the noise.
#include "cpu/core/noise.cpp"
