/* Made-up inputs for a decoder with a KV cache, whose masks and positions follow its length. */
#ifndef BZ_CLI_DECODER_INPUTS_H
#define BZ_CLI_DECODER_INPUTS_H

#include "cli/session.h"

/* The gathered input that has the tokens, [batch, count, ..], if the model is such a decoder; else NULL. */
const bz_named_value *cli_find_tokens(const cli_session *s);
/* Sets the inputs for `fresh` tokens that follow `past` others. They stay on the host, where a program makes them. */
bool cli_feed_decoder(cli_session *s, int64_t past, int64_t fresh, bz_error *err);

#endif
