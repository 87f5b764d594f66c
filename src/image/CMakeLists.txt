silt_sources(silt_core decode.cpp gif.cpp image.cpp jpeg.cpp png.cpp resize.cpp webp.cpp)
silt_sources(silt_fuzz_objects image_fuzz.cpp)

# Its loops vectorise only at this level.
set_source_files_properties(resize.cpp TARGET_DIRECTORY silt_core PROPERTIES COMPILE_OPTIONS -O3)
