# Downloads from the hub. Without them nothing links libcurl or OpenSSL, and cached models still load.
if(SILT_DOWNLOADS)
  find_package(CURL 7.87 REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  target_link_libraries(silt_core PRIVATE CURL::libcurl OpenSSL::Crypto)
endif()
