# Writes the text file INPUT to OUTPUT as the C string NAME, with the files of src/ that it includes put in place.
file(READ "${INPUT}" text)
while(text MATCHES "#include \"([a-z0-9_/]+\\.cuh)\"")
  file(READ "${CMAKE_CURRENT_LIST_DIR}/../src/${CMAKE_MATCH_1}" included)
  string(REPLACE "${CMAKE_MATCH_0}" "${included}" text "${text}")
endwhile()
string(HEX "${text}" bytes)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(WRITE "${OUTPUT}" "const char ${NAME}[] = {${bytes}0};\n")
