/* 8-bit layers on the tensor cores, whose codes must all be the evaluator's. */
#include "quantised_layers.h"
#include "vendor_cases.h"

static const layer_case layers[] = {
    {"a projection", {2, -70, 68}, 84, .zero = 131, .activation = BZ_RELU},
    {"to reals", {300, 1040}, 200, .residual = REAL_RESIDUAL, .activation = BZ_GELU, .gives_reals = true},
    {"unsigned weights", {130, 48}, 24, .zero = 9, .weight_zero = 120, .one_scale = true},
    {"many tiles", {8, 60, 70, 32}, 128, {1, 1}, .residual = CODED_RESIDUAL, .activation = BZ_RELU},
    {"3x3", {6, 40, 50, 64}, 32, {3, 3}, 1, .residual = CODED_RESIDUAL},
    {"a first layer", {3, 123, 121, 3}, 64, {7, 7}, 3, 2, .zero = 114, .channels_first = true},
    {"depthwise", {2, 19, 15, 144}, 144, {3, 3}, 1, .groups = 144, .activation = BZ_RELU},
    {"signed, with a stride", {1, 16, 16, 16}, 20, {3, 3}, 1, 2, .is_signed = true},
};

static void codes_are_exact(void **state) {
    const layer_case *c = *state;
    bz_device *device = test_device("gpu");
    if (!device->multiplies_codes)
        skip_because("it needs NVIDIA's tensor cores");
    const char *engine = bz_gpu_properties_of(device)->capability == 90 ? "hopper" : "mma";
    test_claimed(device, &(test_case){c->name, build_layer, c, engine, .optimise = true, .highest = 255});
}

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    struct CMUnitTest tests[BZ_COUNT(layers)];
    for (size_t i = 0; i < BZ_COUNT(layers); i++)
        tests[i] = (struct CMUnitTest){layers[i].name, codes_are_exact, .initial_state = (void *)&layers[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
