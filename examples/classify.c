/* Says what is in a photo, with the ImageNet classifier that fetch_resnet.py writes.
 * Needs stb_image (libstb-dev on Debian). `make demo` builds and runs it; with Braze installed, that is:
 *
 *     cc classify.c $(pkg-config --cflags --libs braze) -lstb -lm -o classify
 *     ./classify resnet50.onnx labels.txt photo.png
 */
#include <braze.h>
#include <stb/stb_image.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIDE = 224, CLASSES = 1000, LABEL_SIZE = 256, SHOWN = 5 };

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

static void check(braze_status status) {
    if (status != BRAZE_OK)
        fail("braze", braze_last_error());
}

static double milliseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static float mean_of_square(const unsigned char *corner, size_t width, size_t side) {
    float sum = 0;
    for (size_t y = 0; y < side; y++)
        for (size_t x = 0; x < side; x++)
            sum += corner[(y * width + x) * 3];
    return sum / (float)(side * side);
}

/* The middle of the photo, scaled and normalised as the network saw its training images. */
static void read_photo(const char *path, float image[3][SIDE][SIDE]) {
    static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
    int width, height;
    unsigned char *pixels = stbi_load(path, &width, &height, NULL, 3);
    if (!pixels)
        fail(path, stbi_failure_reason());
    size_t crop = (size_t)(width < height ? width : height) * 7 / 8;
    size_t left = (width - crop) / 2, top = (height - crop) / 2, step = crop < SIDE ? 1 : crop / SIDE;
    for (size_t c = 0; c < 3; c++)
        for (size_t y = 0; y < SIDE; y++)
            for (size_t x = 0; x < SIDE; x++) {
                size_t corner = (top + y * crop / SIDE) * width + left + x * crop / SIDE;
                image[c][y][x] = (mean_of_square(pixels + corner * 3 + c, width, step) / 255 - mean[c]) / deviation[c];
            }
    stbi_image_free(pixels);
}

static void read_labels(const char *path, char labels[CLASSES][LABEL_SIZE]) {
    FILE *file = fopen(path, "r");
    for (int i = 0; i < CLASSES; i++) {
        if (!file || !fgets(labels[i], LABEL_SIZE, file))
            fail(path, "expected a file of 1000 labels, one on each line");
        labels[i][strcspn(labels[i], "\n")] = '\0';
    }
    fclose(file);
}

static void print_likeliest(const float *probabilities, char labels[CLASSES][LABEL_SIZE]) {
    float left[CLASSES];
    memcpy(left, probabilities, sizeof left);
    for (int shown = 0; shown < SHOWN; shown++) {
        int best = 0;
        for (int i = 1; i < CLASSES; i++)
            best = left[i] > left[best] ? i : best;
        printf("%5.1f%%  %s\n", 100 * left[best], labels[best]);
        left[best] = -1;
    }
}

int main(int argc, char **argv) {
    static float image[3][SIDE][SIDE];
    static char labels[CLASSES][LABEL_SIZE];
    if (argc != 4)
        fail("usage", "classify MODEL LABELS PHOTO");
    read_labels(argv[2], labels);
    read_photo(argv[3], image);

    braze_model *model;
    braze_context *context;
    braze_value *input, *output;
    double start = milliseconds();
    check(braze_model_load(argv[1], NULL, &model));
    check(braze_context_create(model, &context));
    check(braze_value_wrap(BRAZE_FLOAT32, 4, (int64_t[]){1, 3, SIDE, SIDE}, image, &input));
    check(braze_context_set_input(context, "image", input));
    check(braze_context_run(context));
    double first = milliseconds();
    check(braze_context_run(context)); /* again, only to time it: the first run also made the plan */
    double second = milliseconds();
    check(braze_context_get_output(context, "probabilities", BRAZE_ON_HOST, &output));

    print_likeliest(braze_value_data(output), labels);
    printf("%.1f ms on %s, after %.0f ms for loading and the first run\n", second - first, braze_model_device(model),
           first - start);

    braze_value_free(output);
    braze_value_free(input);
    braze_context_free(context);
    braze_model_free(model);
    return 0;
}
