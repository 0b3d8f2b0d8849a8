# Written by gpuenv: the hip package that the core ROCm wheel leaves out.
get_filename_component(_hip_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(GPU_TARGETS)
  set(_hip_targets ${GPU_TARGETS})
elseif(AMDGPU_TARGETS)
  set(_hip_targets ${AMDGPU_TARGETS})
else()
  set(_hip_targets "@ARCHS@")
endif()

if(NOT TARGET hip::amdhip64)
  add_library(hip::amdhip64 SHARED IMPORTED)
  set_target_properties(hip::amdhip64 PROPERTIES
    IMPORTED_LOCATION "${_hip_root}/lib/libamdhip64.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_hip_root}/include"
    INTERFACE_COMPILE_DEFINITIONS "__HIP_PLATFORM_AMD__=1")

  add_library(hip::host INTERFACE IMPORTED)
  set_property(TARGET hip::host PROPERTY INTERFACE_LINK_LIBRARIES hip::amdhip64)

  add_library(hip::device INTERFACE IMPORTED)
  set_property(TARGET hip::device PROPERTY INTERFACE_LINK_LIBRARIES hip::host)
  set_property(TARGET hip::device PROPERTY INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-x hip>")
  foreach(_hip_target IN LISTS _hip_targets)
    set_property(TARGET hip::device APPEND PROPERTY
      INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:--offload-arch=${_hip_target}>")
  endforeach()
endif()

foreach(_hip_name hip HIP)
  set(${_hip_name}_INCLUDE_DIR "${_hip_root}/include")
  set(${_hip_name}_INCLUDE_DIRS "${_hip_root}/include")
  set(${_hip_name}_LIB_INSTALL_DIR "${_hip_root}/lib")
  set(${_hip_name}_BIN_INSTALL_DIR "${_hip_root}/bin")
  set(${_hip_name}_LIBRARY hip::host hip::device)
  set(${_hip_name}_LIBRARIES hip::host hip::device)
  set(${_hip_name}_HIPCC_EXECUTABLE "${_hip_root}/bin/hipcc")
endforeach()
set(HIP_PLATFORM amd)
set(HIP_COMPILER clang)
set(HIP_RUNTIME rocclr)
unset(_hip_root)
unset(_hip_targets)
