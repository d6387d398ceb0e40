enable_language(CXX)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  arrays.cpp caller.cpp handle.cpp module.cpp operators.cpp probes.cpp)
set_source_files_properties(probes.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
target_compile_options(_native PRIVATE ${RUSHLIGHT_WARNINGS})
target_link_libraries(_native PRIVATE rushlight Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION rushlight/runtime)
