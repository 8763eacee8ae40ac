// Quantizes each visit's query about its cell's centre, and turns the query's limit into a threshold. One warp a visit.
#include "knn/quantize_query.cuh"

struct QuantizeVisitsArgs {
  const Value* queries;
  const double* centres;
  const int* owners;       // negative in the padding of a group
  const int* visit_cells;  // for each 128 visits
  const double* limits;
  unsigned char* codes;
  QueryBounds* query_bounds;
  ScoreMap* score_maps;
  unsigned char* states;
  double gain;
  int width;
  int slabs;
  int metric;
};

extern "C" __global__ void quantize_visits(const QuantizeVisitsArgs a) {
  const int visit = global_warp();
  const long long owner = a.owners[visit], cell = a.visit_cells[visit / TILE];
  const Value* query = owner < 0 ? nullptr : a.queries + owner * a.width;
  QuantizedQuery quantized = quantize_query(a, query, a.centres + cell * a.width, visit);
  if (lane_id()) return;
  if (quantized.state == OPEN)
    quantized.bounds.threshold = __double2float_rd(least_score(quantized.map, a.limits[owner], a.metric));
  if (quantized.state == OUT_OF_RANGE) a.states[owner] = OUT_OF_RANGE;
  a.query_bounds[visit] = quantized.bounds, a.score_maps[visit] = quantized.map;
}
