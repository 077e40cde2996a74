#pragma once

namespace twinrank::simulate {

/// Which ranks are timed. The world is cut into equal blocks, such as a pipeline's stages. Rotating
/// the ranks of every block by `period` changes nothing, so only each block's first `period` ranks
/// are simulated. They are numbered from 0, and such a number is a *clock*.
struct Symmetry {
  static Symmetry none(int world_size) { return {world_size, world_size, world_size}; }

  int clocks() const { return world_size / block * period; }
  bool is_simulated(int rank) const { return rank % block < period; }
  int rank_of(int clock) const { return (clock / period * block) + (clock % period); }

  int world_size = 1;
  int block = 1;
  int period = 1;
};

}  // namespace twinrank::simulate
