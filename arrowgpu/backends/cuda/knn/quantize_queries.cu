// Readies queries for a scan: a float64 copy, codes, and their side of the error bound. One warp a query.
#include "knn/quantize_query.cuh"

struct QuantizeQueriesArgs {
  const Value* queries;
  const double* centre;
  double* exact;
  unsigned char* codes;
  QueryBounds* query_bounds;
  ScoreMap* score_maps;
  unsigned char* states;
  int* candidate_counts;
  double gain;
  int count;  // the grid also covers the rows that fill the last tile
  int width;
  int slabs;
  int metric;
};

extern "C" __global__ void quantize_queries(const QuantizeQueriesArgs a) {
  const long long at = global_warp();
  const Value* query = at < a.count ? a.queries + at * a.width : nullptr;
  if (query) {
#pragma unroll 4
    for (int i = lane_id(); i < a.width; i += 32) a.exact[at * a.width + i] = widen(query[i]);
  }
  const QuantizedQuery quantized = quantize_query(a, query, a.centre, at);
  if (lane_id()) return;
  a.query_bounds[at] = quantized.bounds, a.candidate_counts[at] = 0;
  if (query) a.states[at] = quantized.state, a.score_maps[at] = quantized.map;
}
