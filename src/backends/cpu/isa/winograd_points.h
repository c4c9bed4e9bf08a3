/* F(4,3) interpolates at 0, A, -A, B, -B and infinity. With A B = 1 the transforms are as short as at the customary 1
 * and 2, and they amplify rounding errors several times less. */
#ifndef BZ_BACKENDS_CPU_ISA_WINOGRAD_POINTS_H
#define BZ_BACKENDS_CPU_ISA_WINOGRAD_POINTS_H

#define A (2.0F / 3)
#define B 1.5F
/* The weights' transform multiplies by these at +-A and at +-B. */
#define OVER_A ((float)(0.5 / (A * A * ((double)A * A - B * B))))
#define OVER_B ((float)(0.5 / (B * B * (B * B - (double)A * A))))

#endif
