"""A decoder of baseline JPEG files in portable OpenCL, with libjpeg-turbo's bytes. Its entry point is JpegDecoder."""
