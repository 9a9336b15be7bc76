# Links gRPC, Protobuf and Abseil from their archives. As fifty shared libraries, they take nearly
# half of a small command's time to load. It is all of them or none, since a program cannot have two
# copies of Abseil.
function(link_in_grpc)
  get_directory_property(targets IMPORTED_TARGETS)
  list(FILTER targets INCLUDE REGEX "^(gRPC::|absl::|protobuf::libprotobuf$)")
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(SHARED|UNKNOWN)_LIBRARY$")
      get_target_property(shared ${target} LOCATION)
      string(REGEX REPLACE "\\.so[.0-9]*$" ".a" archive ${shared})
      list(APPEND libraries ${target})
      list(APPEND archives ${archive})
    endif()
  endforeach()
  find_library(re2_archive libre2.a)
  foreach(archive ${archives} ${re2_archive})
    if(NOT EXISTS ${archive})
      return()
    endif()
  endforeach()

  foreach(target archive IN ZIP_LISTS libraries archives)
    set_target_properties(${target} PROPERTIES IMPORTED_CONFIGURATIONS "" IMPORTED_LOCATION ${archive}
                                               IMPORTED_LOCATION_RELEASE ${archive})
  endforeach()
  # Later releases of RE2 use Abseil, and CMake knows RE2 only by pkg-config's flags.
  get_target_property(links re2::re2 INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE "^-lre2$" ${re2_archive})
  list(TRANSFORM links REPLACE "^-l(absl_.*)$" "-l:lib\\1.a")
  set_target_properties(re2::re2 PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
endfunction()
