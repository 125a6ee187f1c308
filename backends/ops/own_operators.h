// The C signatures of the exporter's operators that both flavours share. _export/operators/ says
// what each computes, and ops/fallback_shims.h defines most.
#pragma once

#include "common/shim.h"

#define AOTI_DECLARE_OWN_OPERATORS(device)                                                         \
  AOTITorchError aoti_torch_##device##_checked(AtenTensorHandle, int64_t, int64_t, const char*,    \
                                               AtenTensorHandle*);                                 \
  AOTITorchError aoti_torch_##device##_quantized_linear(AtenTensorHandle, AtenTensorHandle,        \
                                                        AtenTensorHandle*, AtenTensorHandle*,      \
                                                        AtenTensorHandle*);                        \
  AOTITorchError aoti_torch_##device##_expert_linear(AtenTensorHandle, AtenTensorHandle,           \
                                                     AtenTensorHandle*, AtenTensorHandle*,         \
                                                     AtenTensorHandle, AtenTensorHandle*);         \
  AOTITorchError aoti_torch_##device##_resume(AtenTensorHandle, AtenTensorHandle, int64_t,         \
                                              int32_t, AtenTensorHandle*);                         \
  AOTITorchError aoti_torch_##device##_paged_attention(                                            \
      AtenTensorHandle, AtenTensorHandle, AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*,   \
      int64_t, int64_t, int64_t, double, double, AtenTensorHandle*, AtenTensorHandle*,             \
      AtenTensorHandle*, AtenTensorHandle*, double, AtenTensorHandle*);                            \
  AOTITorchError aoti_torch_##device##_add_and_norm(AtenTensorHandle, AtenTensorHandle*,           \
                                                    AtenTensorHandle*, AtenTensorHandle, double,   \
                                                    AtenTensorHandle*, AtenTensorHandle*);         \
  AOTITorchError aoti_torch_##device##_with_images(AtenTensorHandle, AtenTensorHandle*);           \
  AOTITorchError aoti_torch_##device##_seeing_ahead(                                               \
      AtenTensorHandle, AtenTensorHandle, const int64_t*, int64_t, int64_t, AtenTensorHandle*);    \
  AOTITorchError aoti_torch_##device##_cached_history(AtenTensorHandle, AtenTensorHandle, int64_t, \
                                                      int64_t, AtenTensorHandle*);                 \
  AOTITorchError aoti_torch_##device##_cached_recurrence(                                          \
      AtenTensorHandle, AtenTensorHandle, AtenTensorHandle, AtenTensorHandle, AtenTensorHandle*,   \
      AtenTensorHandle, int64_t, AtenTensorHandle*);                                               \
  AOTITorchError aoti_torch_##device##_fourier(AtenTensorHandle, int32_t, AtenTensorHandle*);      \
  AOTITorchError aoti_torch_##device##_surviving_boxes(AtenTensorHandle, double,                   \
                                                       AtenTensorHandle*);                         \
  AOTITorchError aoti_torch_##device##_align_regions(AtenTensorHandle, AtenTensorHandle, double,   \
                                                     int64_t, int64_t, int64_t, int32_t,           \
                                                     AtenTensorHandle*);
