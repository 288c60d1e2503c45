// The GPU schedule of warp: a work item makes one pixel.

__kernel void warp(WARP_ARGUMENTS) {
    Warp this_warp = THIS_WARP;
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height) warp_pixel(&this_warp, x, y);
}
